"""The search-space DSL: parse, validate, count, sample. No torch."""
