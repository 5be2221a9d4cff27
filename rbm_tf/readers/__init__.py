"""Table readers behind `data.sources`: parse files and data frames into interactions."""
