"""The method: arrays and a design in, tables out. Nothing here reads a file or starts a job."""
