BINDIR ?= $(PREFIX)/bin
SBINDIR ?= $(PREFIX)/sbin
LIBDIR ?= $(PREFIX)/lib
INCLUDEDIR ?= $(PREFIX)/include
DATADIR ?= $(PREFIX)/share
UNITDIR ?= $(PREFIX)/lib/systemd/system
SYSTEM_PREFIX = $(filter /usr /usr/local,$(PREFIX))
SYSCONFDIR ?= $(if $(SYSTEM_PREFIX),/etc,$(PREFIX)/etc)

MAN_PAGES := $(patsubst %.md,$(BUILD)/%,$(wildcard man/*.[1-8].md))

.PHONY: man install deb test-package

man: $(MAN_PAGES)

$(MAN_PAGES): $(BUILD)/%: %.md man/typeset.sed
	@mkdir -p $(@D)
	lowdown -s -Tman --out-no-smarty --parse-no-super -M source='replicad $(VERSION)' -o $@ $<
	sed -i -f man/typeset.sed $@

# $(call put,MODE,FILES,FOLDER)
put = install -D -m $(1) -t '$(DESTDIR)$(3)' $(2)
# $(call put_edited,FILE,TARGET): the same for one text file, with this installation's paths.
put_edited = sed -e 's|/usr/sbin/|$(SBINDIR)/|' -e 's|/usr/bin/repl|$(BINDIR)/repl|' \
	-e 's|/etc/replicad/|$(SYSCONFDIR)/replicad/|' -e 's|@LIBDIR@|$(LIBDIR)|' \
	-e 's|@INCLUDEDIR@|$(INCLUDEDIR)|' -e 's|@VERSION@|$(VERSION)|' $(1) | \
	install -D -m 644 /dev/stdin "$(DESTDIR)$(strip $(2))"
# A configuration that is already there is the admin's.
put_config = test -e "$(DESTDIR)$(SYSCONFDIR)/replicad/$(notdir $(1))" || \
	$(call put_edited,$(1),$(SYSCONFDIR)/replicad/$(notdir $(1)))

install: all man
	$(call put,755,$(BUILD)/replicad $(BUILD)/replicad-hdfs,$(SBINDIR))
	$(call put,755,$(BUILD)/replicactl,$(BINDIR))
	$(call put,644,common/libreplica/replica.h,$(INCLUDEDIR))
	$(call put,644,$(BUILD)/libreplica.a $(BUILD)/libreplica.so.$(VERSION),$(LIBDIR))
	ln -sf libreplica.so.$(VERSION) '$(DESTDIR)$(LIBDIR)/libreplica.so.0'
	ln -sf libreplica.so.0 '$(DESTDIR)$(LIBDIR)/libreplica.so'
	$(call put_edited,packaging/libreplica.pc.in,$(LIBDIR)/pkgconfig/libreplica.pc)
	$(call put_config,conf/replicad.conf)
	$(call put_config,conf/replicad-hdfs.conf)
	$(call put_edited,conf/replicad-hdfs.service,$(UNITDIR)/replicad-hdfs.service)
	$(call put_edited,conf/replicad.service,$(UNITDIR)/replicad.service)
	$(call put_edited,conf/replicad.socket,$(UNITDIR)/replicad.socket)
	$(call put_edited,conf/replicad.sysusers,$(PREFIX)/lib/sysusers.d/replicad.conf)
	$(call put_edited,conf/replicad.sysctl,$(PREFIX)/lib/sysctl.d/30-replicad.conf)
	$(call put,644,conf/replicad-alerts.yml,$(DATADIR)/replicad)
	$(call put_edited,conf/replicactl.bash,$(DATADIR)/bash-completion/completions/replicactl)
	$(foreach section,1 3 5 7 8,\
		$(call put,644,$(filter %.$(section),$(MAN_PAGES)),$(DATADIR)/man/man$(section)) &&) true
	$(if $(DESTDIR),,$(if $(SYSTEM_PREFIX),packaging/activate))

# The packages are built from a copy, since dpkg-buildpackage wants debian/ at the top.
DEB_SOURCE := $(BUILD)/deb/source

deb:
	scripts/packages build deb
	$(RM) -r $(BUILD)/deb
	mkdir -p $(DEB_SOURCE)
	cp -R Makefile README.md common conf daemon man packaging packaging/debian $(DEB_SOURCE)
	cd $(DEB_SOURCE) && env -u MAKEFLAGS -u BUILD dpkg-buildpackage --build=binary --no-sign
	$(RM) -r $(DEB_SOURCE)
	@ls $(BUILD)/deb/*.deb

test-package: deb
	scripts/packages package-test hdfs
	$(MAKE) hadoop
	$(PYTEST) tests/package
