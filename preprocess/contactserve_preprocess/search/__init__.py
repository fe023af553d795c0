"""The search for homologs, after DeepMSA (Zhang et al. 2020). Everything runs on this machine."""
