#include "sim/node.hpp"

template class railyard::proto::Engine<railyard::sim::SimFabric>;
