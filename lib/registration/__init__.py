"""Aligning two slides. A transform maps level-0 pixels of the fixed slide to those of the moving one."""
