"""Running a plan so that nothing is lost."""
