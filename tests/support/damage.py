"""Makes a copy of a real wheel that is wrong in one way, and consistent in every other."""

import hashlib
from dataclasses import replace

from opfactory.ds_prebuilt_ops.spec.filenames import wheel_tag
from opfactory.ds_prebuilt_ops.spec.names import BINARY, MANIFEST_PATH
from opfactory.ds_prebuilt_ops.spec.wheelfile import write_wheel
from opfactory.verify import OpenWheel


def altered(wheel, folder, files=(), *, rehash=True, **changes):
    """``files`` maps paths to their new contents, or to None to remove them."""
    files = {
        name: data for name, data in {**wheel.files, **dict(files)}.items() if data is not None
    }
    manifest = replace(wheel.manifest, **changes)
    if rehash:
        libraries = replace(wheel, files=files).libraries
        hashes = {name: hashlib.sha256(data).hexdigest() for name, data in libraries.items()}
        manifest = replace(manifest, hashes=hashes)
    files[MANIFEST_PATH] = manifest.dumps().encode()
    version, tag = str(wheel.manifest.version), wheel_tag(wheel.manifest.cell)
    return OpenWheel.read(write_wheel(folder, BINARY, version, tag, files))
