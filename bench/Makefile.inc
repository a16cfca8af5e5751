EXTRA_DIST += bench/compare.py bench/harness.py bench/matrix.py bench/one_sided.py bench/rails.py bench/report.py \
  bench/results.py bench/sites.py bench/tuning.py

noinst_PROGRAMS += bench/tuner_bench
bench_tuner_bench_SOURCES = bench/tuner_bench.cpp
bench_tuner_bench_LDADD = $(SUPPORT_LIBS)

if HAVE_CLI11
noinst_PROGRAMS += bench/net_bench
bench_net_bench_SOURCES = bench/bare.cpp bench/bare.hpp bench/costs.cpp bench/costs.hpp bench/net_bench.cpp \
  bench/one_sided.cpp bench/one_sided.hpp bench/proxy.cpp bench/proxy.hpp bench/ring.cpp bench/ring.hpp \
  bench/scale.cpp bench/scale.hpp tools/softefa/client.cpp
bench_net_bench_LDADD = $(SUPPORT_LIBS) $(LIBFABRIC_LIBS) $(HWLOC_LIBS)
endif
