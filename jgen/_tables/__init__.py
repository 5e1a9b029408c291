"""Tables: named columns of numbers, categories, text and sequences, turned into what the families take."""
