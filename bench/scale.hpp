// What the loads of tests/support/scale.hpp cost. Each prints its figures on one line.
#pragma once

#include "costs.hpp"

namespace railyard::bench {

// For `count` connections that each carry a message: the seconds to make one among the first fifth and among the last,
// the bytes of heap and of resident memory for a pair of ends, and the share of a core that the idle process then
// takes.
void measure_connections(test::Scope& scope, std::size_t count);

// Seconds for a round trip and for a message of a stream with one peer: beside so many idle peers, once those are
// stopped with traffic on its way to them, and after they have finished.
void measure_beside_stopped(Load load, std::size_t peers);

// Seconds for each of `count` aborts, with its set-up, and the bytes of heap that each has left a few seconds later.
void measure_aborts(test::Scope& scope, std::size_t count);

}  // namespace railyard::bench
