"""The other ways to do the job, each with its best known settings."""
