// What ccache is told to compile, where it only stores an object. See compile_object.py.
