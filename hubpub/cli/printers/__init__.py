"""Print each command's result. Its type is imported only for checking, as each command has heavy libraries."""
