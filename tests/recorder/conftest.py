from tests.generations.conftest import out, push, quick_curves, real_curves  # noqa: F401
