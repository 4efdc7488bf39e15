package network

import (
	"cmp"
	"context"
	"maps"
	"slices"
)

const (
	// slowShare is the share of the usual speed below which a host or a path is slow.
	slowShare = 0.5
	// retests is enough rounds for a quarter of the hosts to partner the other three.
	retests = 3
)

// firstRounds pairs each of n hosts with its neighbours in the engine's ring,
// and with the next but one, which shows a good host between two slow ones.
func firstRounds(n int) [][]pair {
	rounds := make([][]pair, 4)
	for i := range n - 1 {
		rounds[i%2] = append(rounds[i%2], pair{i, i + 1})
		if i%4 < 2 && i+2 < n {
			rounds[2] = append(rounds[2], pair{i, i + 2})
		}
	}
	if n > 3 { // among three, the next but one has closed the ring
		last := 1 + 2*(n%2)
		rounds[last] = append(rounds[last], pair{0, n - 1})
	}
	return rounds
}

func (e *examination) measure(ctx context.Context) {
	for _, round := range firstRounds(len(e.hosts)) {
		var pairs []pair
		for _, p := range round {
			if p = pairOf(e.hosts[p[0]], e.hosts[p[1]]); e.broken[p] == Good {
				pairs = append(pairs, p)
			}
		}
		e.measurePairs(ctx, pairs, false)
	}
	// The upper quartile picks the suspects. The median would not do yet: slow hosts
	// also hold back the good ones that have had no other partner.
	e.Usual = e.quantile(0.75, func(s Speed) float64 { return s.Rate })
	tries := map[int]int{}
	for range retests {
		e.measurePairs(ctx, e.retestPairs(tries), true)
	}
	// A speed that under half of the hosts reach is not usual: those may share a machine.
	// The retests cannot raise it, since they run with less beside them.
	e.Usual = min(e.Usual, e.quantile(0.5, func(s Speed) float64 { return s.Ceiling }))
	// Hosts that only now count as good may have a slow path between them.
	for range retests {
		e.measurePairs(ctx, e.unconfirmedPairs(), true)
	}
}

// unconfirmedPairs returns suspect paths between good hosts that have been measured only once. No two share a host.
func (e *examination) unconfirmedPairs() (pairs []pair) {
	speeds, busy := e.hostSpeeds(), map[int]bool{}
	free := func(host int) bool { return !busy[host] && e.judge(speeds[host]) == Good }
	for _, l := range e.sortedLinks() {
		if l.tries == 1 && e.judge(l.Speed) != Good && free(l.From) && free(l.To) {
			busy[l.From], busy[l.To], pairs = true, true, append(pairs, pairOf(l.From, l.To))
		}
	}
	return pairs
}

// measurePairs measures one direction of each pair and then the other. Noise
// only ever slows a transfer, so a link keeps its best figures.
func (e *examination) measurePairs(ctx context.Context, pairs []pair, thorough bool) {
	measured := make([][]Link, len(pairs))
	e.round(ctx, len(pairs), func(i int) {
		for _, ends := range [][2]int{pairs[i], {pairs[i][1], pairs[i][0]}} {
			if speed, ok := e.tester.Speed(ctx, ends[0], ends[1], thorough); ok {
				measured[i] = append(measured[i], Link{From: ends[0], To: ends[1], Speed: speed})
			}
		}
	})
	for _, m := range slices.Concat(measured...) {
		l := cmp.Or(e.links[[2]int{m.From, m.To}], &m)
		l.Rate, l.Ceiling = max(l.Rate, m.Rate), max(l.Ceiling, m.Ceiling, m.Rate)
		l.RoundTrip = min(cmp.Or(l.RoundTrip, m.RoundTrip), cmp.Or(m.RoundTrip, l.RoundTrip))
		l.tries++
		e.links[[2]int{m.From, m.To}] = l
	}
}

func (e *examination) sortedLinks() []*Link {
	return slices.SortedFunc(maps.Values(e.links), func(a, b *Link) int { return cmp.Or(a.From-b.From, a.To-b.To) })
}

// hostSpeeds returns the speed of each host that has both sent and received:
// the best that it reached with any partner, in its slower direction.
func (e *examination) hostSpeeds() map[int]Speed {
	sent, received := map[int]Speed{}, map[int]Speed{}
	best := func(a, b Speed) Speed { return Speed{Rate: max(a.Rate, b.Rate), Ceiling: max(a.Ceiling, b.Ceiling)} }
	for _, l := range e.links {
		sent[l.From], received[l.To] = best(sent[l.From], l.Speed), best(received[l.To], l.Speed)
	}
	speeds := map[int]Speed{}
	for host, out := range sent {
		if in, ok := received[host]; ok {
			speeds[host] = Speed{Rate: min(out.Rate, in.Rate), Ceiling: min(out.Ceiling, in.Ceiling)}
		}
	}
	return speeds
}

// quantile returns that quantile of one figure of the hosts' speeds, or 0 if none is known.
func (e *examination) quantile(q float64, figure func(Speed) float64) float64 {
	var rates []float64
	for _, speed := range e.hostSpeeds() {
		rates = append(rates, figure(speed))
	}
	if rates == nil {
		return 0
	}
	slices.Sort(rates)
	return rates[int(q*float64(len(rates)))]
}

func (e *examination) judge(s Speed) State {
	switch {
	case s.Ceiling < slowShare*e.Usual:
		return Slow
	case s.Rate < e.MinRate:
		return BelowMinimum
	}
	return Good
}

// retestPairs gives each suspect host a good partner, another in each round, and
// then takes the suspect paths whose ends are free. tries counts each host's retests.
func (e *examination) retestPairs(tries map[int]int) (pairs []pair) {
	speeds := e.hostSpeeds()
	var good, suspects []int
	for _, host := range e.hosts {
		if speed, known := speeds[host]; known && e.judge(speed) == Good {
			good = append(good, host)
		} else {
			suspects = append(suspects, host)
		}
	}
	if good == nil { // all are below the minimum, but some may be slower still
		for _, host := range suspects {
			if speed, known := speeds[host]; known && e.judge(speed) != Slow {
				good = append(good, host)
			}
		}
		suspects = slices.DeleteFunc(suspects, func(host int) bool { _, found := slices.BinarySearch(good, host); return found })
	}
	busy := map[int]bool{}
	take := func(a, b int) bool {
		free := !busy[a] && !busy[b] && e.broken[pairOf(a, b)] == Good
		if free {
			busy[a], busy[b], pairs = true, true, append(pairs, pairOf(a, b))
		}
		return free
	}
	slices.SortStableFunc(suspects, func(a, b int) int { return tries[a] - tries[b] })
	for _, host := range suspects {
		next, _ := slices.BinarySearch(good, host)
		for i := range good {
			if take(host, good[(next+tries[host]+i)%len(good)]) {
				tries[host]++
				break
			}
		}
	}
	links := e.sortedLinks()
	slices.SortStableFunc(links, func(a, b *Link) int { return a.tries - b.tries })
	for _, l := range links {
		if e.judge(l.Speed) != Good && e.judge(speeds[l.From]) != Slow && e.judge(speeds[l.To]) != Slow {
			take(l.From, l.To)
		}
	}
	return pairs
}

// blameSpeeds names a slow host only if it has had a partner that is not slow,
// and a slow path only if it has been measured again.
func (e *examination) blameSpeeds() {
	speeds, states := e.hostSpeeds(), map[int]State{}
	for host, speed := range speeds {
		states[host] = e.judge(speed)
	}
	shown := map[int]bool{}
	for _, l := range e.links {
		if _, known := speeds[l.To]; known && states[l.To] != Slow {
			shown[l.From] = true
		}
	}
	for _, host := range e.hosts {
		if state := states[host]; state == BelowMinimum || state == Slow && shown[host] {
			e.Faults = append(e.Faults, Fault{state, []int{host}, speeds[host].Rate})
		}
	}
	named := map[pair]bool{}
	for _, l := range e.sortedLinks() {
		state, endsAreGood := e.judge(l.Speed), states[l.From] == Good && states[l.To] == Good
		if l.Rate < e.MinRate {
			state = BelowMinimum
		}
		l.Slow = state != Good && (!endsAreGood || l.tries > 1)
		if p := pairOf(l.From, l.To); l.Slow && endsAreGood && !named[p] {
			named[p], e.Faults = true, append(e.Faults, Fault{state, p[:], l.Rate})
		}
		e.Links = append(e.Links, *l)
	}
}
