package vocabulary

import "strings"

// maxWord bounds the work: no known word is near one that is longer.
const maxWord = 100

// nearest returns the first of the words that are closest to word, and the
// number of edits between the two. Letter case does not count, and swapping two
// neighbours is one edit.
func nearest(word string, words []string) (found string, edits int) {
	word = word[:min(len(word), maxWord)]
	for i, w := range words {
		if d := distance(strings.ToLower(word), strings.ToLower(w)); i == 0 || d < edits {
			found, edits = w, d
		}
	}
	return found, edits
}

// distance is the optimal string alignment distance.
func distance(a, b string) int {
	older, old, row := make([]int, len(b)+1), make([]int, len(b)+1), make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := 1; i <= len(a); i++ {
		older, old, row = old, row, older
		row[0] = i
		for j := 1; j <= len(b); j++ {
			replace := old[j-1]
			if a[i-1] != b[j-1] {
				replace++
			}
			row[j] = min(replace, old[j]+1, row[j-1]+1)
			if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
				row[j] = min(row[j], older[j-2]+1)
			}
		}
	}
	return row[len(b)]
}
