"""Takes the place of the .pth file, which a frozen program does not read."""

__import__("ds_prebuilt_ops").hook()
