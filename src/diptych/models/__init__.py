"""The image classifier, the report and procedure models, their losses, and score fusion."""
