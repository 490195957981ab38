"""File formats, whoever wrote them: text, JSON, CSV, Parquet, TensorBoard events and safetensors."""
