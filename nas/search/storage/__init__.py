"""Where a study is kept: in its run folder, or in a PostgreSQL database that many commands share."""
