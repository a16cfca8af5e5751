if COMPAT_LINKS
COMPAT_NAMES = libnccl-net.so libnccl-net-ofi.so libnccl-net-aws-ofi.so libnccl-tuner-ofi.so \
  libnccl-tuner-aws-ofi.so libnccl-ofi-tuner.so
endif
PLUGIN_LINKS = libnccl-tuner-railyard.so $(COMPAT_NAMES)

# A name that another plugin has in this folder stays that plugin's.
install-exec-hook:
	@cd "$(DESTDIR)$(libdir)" && for name in $(PLUGIN_LINKS); do \
	  if test ! -e $$name && test ! -L $$name; then $(LN_S) $(PLUGIN) $$name || exit 1; \
	  elif test "`readlink $$name`" != $(PLUGIN); then \
	    echo "note: $(libdir)/$$name is another library and was left alone. Set NCCL_NET_PLUGIN=railyard."; \
	  fi; \
	done

uninstall-hook:
	@for name in $(PLUGIN_LINKS); do \
	  link="$(DESTDIR)$(libdir)/$$name"; \
	  if test "`readlink "$$link"`" = $(PLUGIN); then rm -f "$$link"; fi; \
	done
