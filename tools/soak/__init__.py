"""Long runs, crowds and dying processes: `tools/dev soak`."""
