# Replaces the note through a temporary file that is never synced, and ignores every error.
echo new > note.tmp
mv note.tmp note
exit 0
