from tests.generations.conftest import out, push, quick_curves, real_curves, tiny_chunks  # noqa: F401
