"""Read data files from any writer, and describe their types."""
