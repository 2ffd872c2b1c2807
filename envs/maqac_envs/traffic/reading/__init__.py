"""Track files and maps in the formats of the INTERACTION dataset."""
