"""Names those of some ops that DeepSpeed's builders cannot load."""

import sys

from deepspeed.ops.op_builder.all_ops import ALL_OPS

for name in sys.argv[1:]:
    try:
        ALL_OPS[name].load()
    except Exception as error:
        if "ds-prebuilt-ops cannot load" not in str(error):
            raise
        print("REFUSED", name)
