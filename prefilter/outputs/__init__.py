"""Results for people and for their next tool: the run folder's reader, the report, plots and exports."""
