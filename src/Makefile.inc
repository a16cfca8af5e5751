# The modules that need no libfabric, which the unit tests link too.
noinst_LTLIBRARIES += src/libcore.la
src_libcore_la_SOURCES = src/base/fmt.cpp
# These need hwloc, which most programs do not link.
MACHINE_FILES = \
  src/platform/devices.cpp src/platform/devices.hpp \
  src/platform/grouping.cpp src/platform/grouping.hpp \
  src/platform/machine.cpp src/platform/machine.hpp \
  src/platform/nccl_topology.cpp src/platform/nccl_topology.hpp
CORE_FILES = \
  src/base/environment.cpp src/base/environment.hpp \
  src/base/files.cpp src/base/files.hpp \
  src/base/list.hpp \
  src/base/log.cpp src/base/log.hpp \
  src/base/ordered_copy.hpp \
  src/base/pool.hpp \
  src/base/repeats.cpp src/base/repeats.hpp \
  src/base/result.hpp \
  src/base/ring.hpp \
  src/base/settings.cpp src/base/settings.hpp src/base/settings_table.cpp \
  src/base/spinlock.hpp \
  src/base/text.cpp src/base/text.hpp \
  src/base/thread.cpp src/base/thread.hpp \
  src/counters/identity.cpp src/counters/identity.hpp \
  src/counters/layout.hpp \
  src/counters/reader.cpp src/counters/reader.hpp \
  src/counters/summary.cpp src/counters/summary.hpp \
  src/counters/summary_text.cpp src/counters/summary_text.hpp \
  src/counters/table.cpp src/counters/table.hpp \
  src/platform/instances.cpp src/platform/instances.hpp \
  src/platform/nccl_variables.cpp src/platform/nccl_variables.hpp \
  src/platform/protocols.cpp src/platform/protocols.hpp \
  src/platform/sysfs.cpp src/platform/sysfs.hpp \
  src/engine/engine.hpp \
  src/failover/failover.hpp \
  src/failover/rail_health.hpp \
  src/failover/replayer.hpp \
  src/failover/retransmitter.hpp \
  src/p2p/connection.hpp \
  src/p2p/loopback.hpp \
  src/p2p/receiver.hpp \
  src/p2p/sender.hpp \
  src/p2p/tagged.hpp \
  src/rma/group.hpp \
  src/rma/groups.hpp \
  src/rma/initiator.hpp \
  src/rma/signals.hpp \
  src/rma/target.hpp \
  src/transport/config.hpp \
  src/transport/connection.hpp \
  src/transport/connection_table.hpp \
  src/transport/credits.hpp \
  src/transport/fabric.hpp \
  src/transport/handshake.hpp \
  src/transport/keepalive.hpp \
  src/transport/meter.hpp \
  src/transport/peer.hpp \
  src/transport/peer_table.hpp \
  src/transport/progress.hpp \
  src/transport/rails.hpp \
  src/transport/sampler.hpp \
  src/transport/samples.hpp \
  src/transport/stripe.hpp \
  src/transport/teardown.hpp \
  src/transport/transport.hpp \
  src/transport/writer.hpp \
  src/tuner/builtin.cpp src/tuner/builtin.hpp \
  src/tuner/choices.cpp src/tuner/choices.hpp \
  src/tuner/costs.cpp src/tuner/costs.hpp \
  src/tuner/model.cpp src/tuner/model.hpp \
  src/tuner/plan.cpp src/tuner/plan.hpp \
  src/tuner/profile.hpp \
  src/tuner/profile_file.cpp src/tuner/profile_file.hpp \
  src/tuner/profile_text.cpp src/tuner/profile_text.hpp \
  src/tuner/selection.cpp src/tuner/selection.hpp \
  src/tuner/terms.cpp src/tuner/terms.hpp \
  src/tuner/tuner.cpp src/tuner/tuner.hpp \
  src/wire/handle.cpp src/wire/handle.hpp \
  src/wire/immediate.hpp \
  src/wire/packet.hpp \
  src/wire/rma.hpp
if FAST_BUILD
nodist_src_libcore_la_SOURCES = src/unity.cpp src/platform/unity.cpp
src/unity.cpp: FILES = $(CORE_FILES)
src/platform/unity.cpp: FILES = $(MACHINE_FILES)
else
src_libcore_la_SOURCES += $(CORE_FILES) $(MACHINE_FILES)
endif

# Ranks must choose alike on any processor, and a fused multiply-add rounds differently.
src/tuner/%.lo src/unity.lo: private AM_CXXFLAGS += -ffp-contract=off

# The library holds the text of each built-in profile. `make profiles` remakes those that are imported.
IMPORTED_PROFILES = profiles/p5.toml profiles/p5en.toml profiles/p6-b200.toml profiles/p6-b300.toml
PROFILES = $(IMPORTED_PROFILES) profiles/generic.toml profiles/p4d.toml profiles/p4de.toml profiles/p5e.toml profiles/tcp.toml
EXTRA_DIST += $(PROFILES) profiles/sources
CLEANFILES += src/tuner/builtin_files.inc
src/tuner/builtin.lo src/unity.lo tidy/src/UnifiedSource.cpp: src/tuner/builtin_files.inc
src/tuner/builtin_files.inc: $(PROFILES)
	$(AM_V_GEN)$(MKDIR_P) $(@D) && for name in $(sort $(notdir $(basename $(PROFILES)))); do \
	  printf '{"%s", R"toml(' $$name && cat $(srcdir)/profiles/$$name.toml && echo ')toml"},' || exit; done >$@.part && mv $@.part $@

noinst_LTLIBRARIES += src/libofi.la
OFI_FILES = \
  src/gpu/cuda.cpp src/gpu/cuda.hpp \
  src/gpu/gdrcopy.cpp src/gpu/gdrcopy.hpp \
  src/gpu/library.hpp \
  src/gpu/nvtx.cpp src/gpu/nvtx.hpp \
  src/ofi/domain.cpp src/ofi/domain.hpp \
  src/ofi/domains.cpp src/ofi/domains.hpp \
  src/ofi/efa/address_handles.cpp src/ofi/efa/address_handles.hpp \
  src/ofi/efa/completion_ring.cpp src/ofi/efa/completion_ring.hpp \
  src/ofi/efa/drain.cpp src/ofi/efa/drain.hpp \
  src/ofi/efa/gpu_direct.cpp src/ofi/efa/gpu_direct.hpp \
  src/ofi/efa/quirks.cpp src/ofi/efa/quirks.hpp \
  src/ofi/efa/receives.hpp \
  src/ofi/efa/verbs.cpp src/ofi/efa/verbs.hpp \
  src/ofi/handles.hpp \
  src/ofi/ofi_fabric.cpp src/ofi/ofi_fabric.hpp \
  src/ofi/provider.cpp src/ofi/provider.hpp \
  src/ofi/queue_sizes.cpp src/ofi/queue_sizes.hpp \
  src/ofi/rail.cpp src/ofi/rail.hpp \
  src/ofi/region_cache.cpp src/ofi/region_cache.hpp \
  src/ofi/tcp/copy_threads.cpp src/ofi/tcp/copy_threads.hpp \
  src/ofi/tcp/socket_addresses.hpp \
  src/ofi/tcp/writes.hpp \
  src/ofi/trial.cpp src/ofi/trial.hpp
if FAST_BUILD
nodist_src_libofi_la_SOURCES = src/ofi/unity.cpp
src/ofi/unity.cpp: FILES = $(OFI_FILES)
else
src_libofi_la_SOURCES = $(OFI_FILES)
endif

# The plugin is never unloaded, because NCCL before 2.28 closes it with no call that could stop its thread.
PLUGIN = libnccl-net-railyard.so
execplugindir = $(libdir)
execplugin_LTLIBRARIES = libnccl-net-railyard.la
OTHER_PLUGIN_FILES = \
  src/plugin/alias.cpp src/plugin/alias.hpp \
  src/plugin/comm.hpp \
  src/plugin/data_calls.cpp \
  src/plugin/declining.cpp src/plugin/declining.hpp \
  src/plugin/discovery.cpp src/plugin/discovery.hpp \
  src/plugin/fork.cpp src/plugin/fork.hpp \
  src/plugin/helper.cpp src/plugin/helper.hpp \
  src/plugin/monitor.cpp src/plugin/monitor.hpp \
  src/plugin/nccl_settings.cpp src/plugin/nccl_settings.hpp \
  src/plugin/net_calls.hpp \
  src/plugin/properties.hpp \
  src/plugin/recorder.cpp src/plugin/recorder.hpp \
  src/plugin/rma_calls.cpp src/plugin/rma_calls.hpp \
  src/plugin/tuner_tables.cpp \
  src/plugin/tuning.cpp src/plugin/tuning.hpp
ENGINE_USER_FILES = \
  src/plugin/control_calls.cpp \
  src/plugin/engine_set.cpp src/plugin/engine_set.hpp \
  src/plugin/host_export.cpp \
  src/plugin/locked_engine.cpp src/plugin/locked_engine.hpp \
  src/plugin/net_tables.cpp \
  src/plugin/process.cpp src/plugin/process.hpp \
  src/plugin/rma_comm.cpp src/plugin/rma_comm.hpp \
  src/plugin/rma_tables.cpp \
  src/plugin/runtime.cpp src/plugin/runtime.hpp
if FAST_BUILD
nodist_libnccl_net_railyard_la_SOURCES = src/plugin/unity.cpp
# In one file with the rest, the data path would not be inlined. A sanitized one is not anyway.
if SANITIZED
src/plugin/unity.cpp: FILES = $(ENGINE_USER_FILES) $(OTHER_PLUGIN_FILES)
else
src/plugin/unity.cpp: FILES = $(ENGINE_USER_FILES)
libnccl_net_railyard_la_SOURCES = $(OTHER_PLUGIN_FILES)
endif
else
libnccl_net_railyard_la_SOURCES = $(ENGINE_USER_FILES) $(OTHER_PLUGIN_FILES)
endif
libnccl_net_railyard_la_LDFLAGS = -module $(MODULE_FLAGS) -Wl,-z,nodelete \
  -Wl,--version-script,$(srcdir)/src/plugin/exports.map
libnccl_net_railyard_la_LIBADD = src/libofi.la src/libcore.la $(LIBFABRIC_LIBS) $(HWLOC_LIBS) -ldl
EXTRA_libnccl_net_railyard_la_DEPENDENCIES = src/plugin/exports.map
EXTRA_DIST += src/plugin/exports.map
DATA_PATH_FILES = src/plugin/data_calls.cpp src/plugin/rma_calls.cpp src/plugin/unity.cpp $(filter %.cpp,$(ENGINE_USER_FILES))
$(DATA_PATH_FILES:.cpp=.lo): private AM_CXXFLAGS += $(DATA_PATH_FLAGS)

# An empty library that passes for libnccl-net.so and leads to the plugin: see src/plugin/alias.hpp. Its file name does
# not start with "lib", or ldconfig would give it that name on disk.
execplugin_LTLIBRARIES += railyard-alias.la
railyard_alias_la_SOURCES =
# It is not compiled in. It has Automake link with the C++ compiler.
nodist_EXTRA_railyard_alias_la_SOURCES = src/plugin/alias.cpp
railyard_alias_la_LDFLAGS = -module $(MODULE_FLAGS) -Wc,-nostdlib,-fno-sanitize=all,-w -Wl,-soname,libnccl-net.so -Wl,-z,noexecstack \
  -Wl,--no-as-needed,.libs/$(PLUGIN)
railyard_alias_la_DEPENDENCIES = $(PLUGIN)

noinst_PROGRAMS += src/settings_page
src_settings_page_SOURCES = src/base/settings_page.cpp
src_settings_page_LDADD = src/libcore.la

PHONY_TARGETS += settings-page
settings-page: src/settings_page
	src/settings_page >$(srcdir)/docs/settings.md
