"""CSV as scripts and spreadsheets save it."""
