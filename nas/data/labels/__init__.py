"""What a table's columns and labels mean."""
