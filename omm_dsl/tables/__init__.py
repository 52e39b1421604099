"""Reading and writing: tables, saved state and reports."""
