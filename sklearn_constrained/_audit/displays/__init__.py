"""Pictures of training, searches and reports."""
