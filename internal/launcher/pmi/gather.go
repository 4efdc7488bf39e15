package pmi

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
)

const (
	// pieceSize keeps a put, with the store's name, within Hydra's 1024-byte line.
	pieceSize = 512
	maxPieces = 32
	// more ends every piece but the last. It is not in the encoding's alphabet.
	more = "."
)

var encoding = base64.RawURLEncoding

// key has a version in it, so that a later format cannot be mistaken for this one.
func key(rank, piece int) string { return fmt.Sprintf("clusterenv1-%d-%d", rank, piece) }

// Gathered reports whether an earlier process of this rank has called AllGather.
func (c *Client) Gathered(ctx context.Context, rank int) (bool, error) {
	_, err := c.get(ctx, rank)
	if errors.Is(err, errRefused) {
		return false, nil
	}
	return err == nil, err
}

// AllGather publishes a value, which must not be empty, waits for all ranks to
// do so, and returns their values by rank. Keys cannot be written twice, so a
// job can do this once; after that, use Values.
func (c *Client) AllGather(ctx context.Context, rank, size int, value []byte) ([][]byte, error) {
	text := encoding.EncodeToString(value)
	if len(text) > pieceSize*maxPieces {
		return nil, fmt.Errorf("PMI put: a value of %d bytes is too long", len(value))
	}
	for i := 0; text != ""; i++ {
		piece := text[:min(len(text), pieceSize)]
		if text = text[len(piece):]; text != "" {
			piece += more
		}
		if _, err := c.call(ctx, fmt.Sprintf("put kvsname=%s key=%s value=%s", c.store, key(rank, i), piece), "put_result"); err != nil {
			return nil, err
		}
	}
	if _, err := c.call(ctx, "barrier_in", "barrier_out"); err != nil {
		return nil, err
	}
	return c.Values(ctx, size)
}

// Values returns what the ranks gave to AllGather. It waits for nobody.
func (c *Client) Values(ctx context.Context, size int) ([][]byte, error) {
	var values [][]byte
	for rank := range size {
		value, err := c.get(ctx, rank)
		if err != nil {
			return nil, fmt.Errorf("the record of rank %d: %w", rank, err)
		}
		values = append(values, value)
	}
	return values, nil
}

func (c *Client) get(ctx context.Context, rank int) ([]byte, error) {
	var text strings.Builder
	for i := range maxPieces {
		reply, err := c.call(ctx, fmt.Sprintf("get kvsname=%s key=%s", c.store, key(rank, i)), "get_result")
		if err != nil {
			return nil, err
		}
		piece, continued := strings.CutSuffix(reply["value"], more)
		if text.WriteString(piece); !continued {
			return encoding.DecodeString(text.String())
		}
	}
	return nil, errors.New("PMI get: the value has no end")
}
