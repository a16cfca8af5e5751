#include "sim/node.hpp"

template class railyard::Engine<railyard::sim::SimFabric>;
