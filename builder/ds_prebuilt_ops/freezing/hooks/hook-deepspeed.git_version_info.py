"""Every DeepSpeed imports this module. A hook for ``deepspeed`` would displace the user's own."""

from PyInstaller.utils.hooks import collect_submodules

from ds_prebuilt_ops import freezing

datas = freezing.data_files()
hiddenimports = [
    *freezing.modules(),
    *collect_submodules("ds_prebuilt_ops"),
    # DeepSpeed finds its builders by listing their folder.
    *collect_submodules("deepspeed.ops.op_builder"),
]
module_collection_mode = {"deepspeed": "pyz+py"}
