# Replaces the note so that it survives every fault.
set -e
echo new > note.tmp
sync note.tmp
mv note.tmp note
sync .
echo saved new
