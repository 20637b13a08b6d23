"""Tables in CSV or Parquet files, read so that every error can point at a line."""
