"""From per-sample records to tables, diagnostics and figures."""
