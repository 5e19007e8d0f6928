"""Rules about dependency trees."""
