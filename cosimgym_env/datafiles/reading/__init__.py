"""From the bytes of a CSV, Excel, Parquet, JSON, meter or weather file to a `Table`."""
