"""From the bytes of a CSV, Excel, Parquet or weather file to a `Table`."""
