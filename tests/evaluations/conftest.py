from tests.evaluations.repos import originals as originals
