"""MuJoCo tasks: one file per robot, on a shared base."""
