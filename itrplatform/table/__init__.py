"""Reading the user's table: cells, columns and their encoding."""
