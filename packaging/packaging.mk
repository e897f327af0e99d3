# `make install [PREFIX=/usr/local] [DESTDIR=]`, `make uninstall`, `make deb` and `make wheel`.
# Included by the top Makefile.

PREFIX ?= /usr/local
DEB_DIR ?= $(BUILD)
VERSION := $(shell sed -n 's/.*define SHERD_VERSION "\(.*\)"/\1/p' common/conf/flags.h)
INSTALLED = $(DESTDIR)$(PREFIX)

# $(call install_filled,SOURCE,TARGET): a text file, with this installation's names in it.
install_filled = install -D -m 644 $(1) "$(INSTALLED)/$(2)" && \
    sed -i -e 's|@PREFIX@|$(PREFIX)|' -e 's|@VERSION@|$(VERSION)|' \
    -e 's|@LIBS@|$(LIBRARY_LIBS)|' -e 's|^ExecStart=/usr/|ExecStart=$(PREFIX)/|' "$(INSTALLED)/$(2)"

.PHONY: install uninstall deb deb-as-built wheel wheel-files

# The trainer looks beside itself for pserver and its libraries, so they share a folder.
install: all
	install -d "$(INSTALLED)/bin"
	install -D -t "$(INSTALLED)/lib/sherd" $(BUILD)/trainer $(BUILD)/pserver
	ln -sf ../lib/sherd/trainer ../lib/sherd/pserver "$(INSTALLED)/bin"
	if [ -f $(CUDA_LIBRARY) ]; then install -m 644 $(CUDA_LIBRARY) "$(INSTALLED)/lib/sherd"; fi
	$(if $(ARROW_LIBRARIES),install -m 644 $(ARROW_PLUGIN) $(ARROW_LIBRARIES) "$(INSTALLED)/lib/sherd")
	$(if $(ARROW_LICENSES),install -D -m 644 -t "$(INSTALLED)/share/doc/sherd/arrow" $(ARROW_LICENSES))
	install -m 644 $(BUILD)/$(SONAME) $(BUILD)/libsherd.a "$(INSTALLED)/lib"
	ln -sf $(SONAME) "$(INSTALLED)/lib/libsherd.so"
	install -D -m 644 -t "$(INSTALLED)/include" common/client/sherd.h
	$(call install_filled,packaging/sherd.pc.in,lib/pkgconfig/sherd.pc)
	$(call install_filled,conf/systemd/pserver.service,lib/systemd/system/pserver.service)
	$(call install_filled,conf/systemd/trainer@.service,lib/systemd/system/trainer@.service)
	$(call install_filled,conf/systemd/trainer-serve@.service,lib/systemd/system/trainer-serve@.service)
	install -D -m 644 conf/systemd/sysusers.conf "$(INSTALLED)/lib/sysusers.d/sherd.conf"
	for name in trainer pserver; do \
	    install -D -m 644 /dev/null "$(INSTALLED)/share/man/man1/$$name.1" && \
	    packaging/man.sh $(BUILD)/$$name "$(PREFIX)" >"$(INSTALLED)/share/man/man1/$$name.1" || exit; done
	install -D -m 644 packaging/completion.bash \
	    "$(INSTALLED)/share/bash-completion/completions/trainer"
	ln -sf trainer "$(INSTALLED)/share/bash-completion/completions/pserver"
	install -D -m 644 -t "$(INSTALLED)/share/doc/sherd" README.md CHANGELOG.md LICENSE
	install -D -m 644 -t "$(INSTALLED)/share/doc/sherd/docs" docs/*.md docs/*.svg
	install -D -m 644 -t "$(INSTALLED)/share/doc/sherd/docs/internals" docs/internals/*.md
	install -D -m 644 -t "$(INSTALLED)/share/doc/sherd/docs/guides" docs/guides/*.md
	install -D -m 644 -t "$(INSTALLED)/share/doc/sherd/examples" examples/*.c examples/*.py
	chmod 755 "$(INSTALLED)/share/doc/sherd/examples/make_data.py"
	for file in conf/*.yaml conf/Dockerfile conf/kubernetes/* conf/slurm/* conf/systemd/*; do \
	    install -D -m 644 $$file "$(INSTALLED)/share/doc/sherd/$$file" || exit; done

uninstall:
	cd "$(INSTALLED)" && rm -rf lib/sherd share/doc/sherd && rm -f bin/trainer bin/pserver \
	    lib/$(SONAME) lib/libsherd.so lib/libsherd.a include/sherd.h lib/pkgconfig/sherd.pc \
	    lib/systemd/system/pserver.service lib/systemd/system/trainer@.service \
	    lib/systemd/system/trainer-serve@.service \
	    lib/sysusers.d/sherd.conf share/man/man1/trainer.1 share/man/man1/pserver.1 \
	    share/bash-completion/completions/trainer share/bash-completion/completions/pserver

# The package has a build of its own, with Debian's flags and all of their hardening.
debian_flags = $(shell DEB_BUILD_MAINT_OPTIONS=hardening=+all dpkg-buildflags --get $(1))
deb:
	$(MAKE) BUILD=$(BUILD)/debian DEB_DIR="$(DEB_DIR)" deb-as-built \
	    $(foreach flags,CPPFLAGS CFLAGS LDFLAGS,$(flags)='$(call debian_flags,$(flags)) $($(flags))')

deb-as-built: all
	packaging/deb.sh $(VERSION) "$(DEB_DIR)" BUILD=$(BUILD)

# What the Python package has in sherd/bin. packaging/wheel_hook.py names the folder.
wheel-files: all
	install -s -t "$(WHEEL_FILES)" $(BUILD)/trainer $(BUILD)/pserver $(BUILD)/$(SONAME) $(ARROW_PLUGIN)
	if [ -f $(CUDA_LIBRARY) ]; then install -s $(CUDA_LIBRARY) "$(WHEEL_FILES)"; fi
	install -t "$(WHEEL_FILES)" $(ARROW_LIBRARIES)
	install -D -m 644 -t "$(WHEEL_FILES)/licenses/arrow" $(ARROW_LICENSES)

wheel:
	packaging/wheel.sh "$(BUILD)"
