"""What the Hub's dataset viewer accepts. A push stays within these limits, and `doctor` reports what does not."""

MAX_COLUMNS = 1000
MAX_NAME_LENGTH = 500
# The size of the viewer's first page, in which the list of features alone must fit.
FIRST_PAGE_BYTES = 200_000
# Arrow's Parquet scanner adds columns of these names to every file, and the viewer adds its own.
SCANNER_COLUMNS = ("__filename", "__fragment_index", "__batch_index", "__last_in_fragment")
VIEWER_COLUMNS = ("__hf_index_id", "__hf_fts_score")
