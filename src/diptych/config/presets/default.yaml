# The patented components, with SigLIP 2 features and score fusion. These are the config's own defaults.
{}
