// Command twice detects twice, and prints both ranks.
package main

import (
	"errors"
	"fmt"
	"log"

	"github.com/clusterenv/sdk/clusterenv"
)

func main() {
	first, err1 := clusterenv.Detect()
	second, err2 := clusterenv.Detect()
	if err := errors.Join(err1, err2); err != nil {
		log.Fatal(err)
	}
	fmt.Println(first.Rank, second.Rank)
}
