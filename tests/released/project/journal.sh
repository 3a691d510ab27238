# Overwrites the note behind a journal. The save is sound, but the recovery removes the journal too early.
set -e
if [ "$1" = save ]; then
    echo new > journal.tmp
    sync journal.tmp
    mv journal.tmp journal
    sync .
    cat journal > note
    sync note
    rm journal
    sync .
elif [ -e journal ]; then
    cat journal > note
    rm journal
fi
