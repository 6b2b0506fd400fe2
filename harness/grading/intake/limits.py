"""How much one submission may hold. docs/submissions.md states these numbers."""

MB = 1 << 20
HEAD_BYTES = 512  # enough to tell an archive by

# Past these the submission is refused. Ignored folders (.git, virtual environments) count only as entries.
UNPACKED_BYTES = 256 * MB
FILES = 10_000
ENTRIES = 100_000
NESTING = 4
FOLDER_DEPTH = 40
CODE_BYTES = 64 * MB

# Past these a file is left out, and the rest is graded.
SOURCE_BYTES = 1 * MB
NOTEBOOK_BYTES = 32 * MB
NOTEBOOK_STATEMENTS = 5_000
DATA_FILE_BYTES = 4 * MB
DATA_BYTES = 16 * MB
DATA_FILES = 500
