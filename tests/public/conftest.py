from tests.generations.conftest import quick_curves, real_curves  # noqa: F401
