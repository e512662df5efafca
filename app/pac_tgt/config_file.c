/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "config_file.h"

#include "spdk/file.h"
#include "spdk/json.h"
#include "spdk/string.h"

#include "util/path.h"

#include "../../module/bdev/pac/vbdev_pac_log.h"

#define COPY_SUFFIX ".copy"
#define MAX_SIZE    (64 << 20)
#define UTF8_BOM    "\xef\xbb\xbf"
#define BLANKS	    " \t\r\n"

/* No RPC can set these once the target runs. SPDK's own caches leave no buffers for many guests. */
static const char g_first_config[] =
	"{\"subsystems\": [{\"subsystem\": \"accel\", \"config\": ["
	"{\"method\": \"accel_set_options\", "
	"\"params\": {\"small_cache_size\": 16, \"large_cache_size\": 2}}]}, "
	"{\"subsystem\": \"bdev\", \"config\": ["
	"{\"method\": \"bdev_set_options\", \"params\": {\"bdev_auto_examine\": false, "
	"\"iobuf_small_cache_size\": 32, \"iobuf_large_cache_size\": 4}}, "
	"{\"method\": \"bdev_nvme_set_options\", \"params\": {\"enable_flush\": true}}]}]}";

struct source {
	const char *path;
	char *text; /* ends with a NUL, which size does not count */
	size_t size;
	struct pac_error *err;
};

int
tgt_config_no_memory(struct pac_error *err)
{
	return pac_error_set(err, PAC_E_NO_MEMORY, "there is no memory for the config");
}

/* Fails with PAC_E_NO_DEVICE if there is no such file. */
static int
source_load(struct source *source)
{
	FILE *file = fopen(source->path, "re");
	struct stat st;
	char *bytes;

	if (file == NULL) {
		return pac_error_from_errno(source->err, "read the config", source->path);
	}
	if (fstat(fileno(file), &st) == 0 && (S_ISDIR(st.st_mode) || st.st_size > MAX_SIZE)) {
		fclose(file);
		return pac_error_set(source->err, PAC_E_INVALID, "'%s' is no config: it is %s",
				     source->path,
				     S_ISDIR(st.st_mode) ? "a folder" : "larger than 64 MiB");
	}
	bytes = spdk_posix_file_load(file, &source->size);
	fclose(file);
	source->text = bytes != NULL ? realloc(bytes, source->size + 1) : NULL;
	if (source->text == NULL) {
		free(bytes);
		return pac_error_from_errno(source->err, "read the config", source->path);
	}
	source->text[source->size] = '\0';
	return 0;
}

static bool
source_is_blank(const struct source *source)
{
	return source->text == NULL || strspn(source->text, BLANKS) == source->size;
}

static int
line_of(const struct source *source, const char *at)
{
	int line = 1;

	for (const char *c = source->text; c < at; c++) {
		line += *c == '\n';
	}
	return line;
}

static int
refuse(const struct source *source, const void *at, const char *fault)
{
	return pac_error_set(source->err, PAC_E_INVALID,
			     "the config '%s' has a fault in line %d: %s", source->path,
			     line_of(source, at), fault);
}

/* The parser has stopped at or just after the byte that it cannot take. */
static int
refuse_syntax(const struct source *source, const char *at, ssize_t rc)
{
	const char *before = at, *start = at;
	char fault[160];

	if (rc == SPDK_JSON_PARSE_INCOMPLETE) {
		return refuse(source, at, "the text ends before a quote or a bracket is closed");
	}
	while (before > source->text && strchr(BLANKS, before[-1]) != NULL) {
		before--;
	}
	if (before > source->text && before[-1] == ',' && (*at == ']' || *at == '}')) {
		return refuse(source, before, "JSON allows no comma before a closing bracket");
	}
	while (start > source->text && start[-1] != '\n') {
		start--;
	}
	snprintf(fault, sizeof(fault),
		 "this is not JSON, at byte %td of the line. Look for a missing comma or quote "
		 "there or just before, or text that is not UTF-8",
		 at - start + 1);
	return refuse(source, at, fault);
}

static int
read_entry(const struct source *source, const char *subsystem, struct spdk_json_val *val,
	   struct tgt_entries *entries)
{
	const struct spdk_json_val *last = val + spdk_json_val_len(val) - 1;
	char *end = (char *)last->start + last->len, after = *end;
	json_object *call, *params;
	bool appended;

	*end = '\0';
	call = val->type == SPDK_JSON_VAL_OBJECT_BEGIN ? json_tokener_parse(val->start) : NULL;
	*end = after;
	params = json_object_object_get(call, "params");
	if (!json_object_is_type(json_object_object_get(call, "method"), json_type_string) ||
	    json_object_object_length(call) != 1 + json_object_is_type(params, json_type_object)) {
		json_object_put(call);
		return refuse(source, val->start,
			      "an entry must have the string \"method\", may have the object "
			      "\"params\", and has nothing else");
	}
	appended = tgt_entries_append(entries, subsystem, call, TGT_ENTRY_WAITING,
				      line_of(source, val->start));
	json_object_put(call);
	return appended ? 0 : tgt_config_no_memory(source->err);
}

static int
read_subsystem(const struct source *source, struct spdk_json_val *val, struct tgt_entries *entries)
{
	struct spdk_json_val *name, *config;
	char *subsystem;
	int rc = 0;

	if (spdk_json_find_string(val, "subsystem", NULL, &name) != 0 ||
	    spdk_json_find(val, "config", NULL, &config,
			   SPDK_JSON_VAL_ARRAY_BEGIN | SPDK_JSON_VAL_NULL) != 0) {
		return refuse(
			source, val->start,
			"a subsystem must have the string \"subsystem\" and the list \"config\"");
	}
	subsystem = spdk_json_strdup(name);
	if (subsystem == NULL) {
		return tgt_config_no_memory(source->err);
	}
	for (val = spdk_json_array_first(config); val != NULL && rc == 0;
	     val = spdk_json_next(val)) {
		rc = read_entry(source, subsystem, val, entries);
	}
	free(subsystem);
	return rc;
}

static int
read_root(const struct source *source, struct spdk_json_val *root, struct tgt_entries *entries)
{
	struct spdk_json_val *val;
	int rc = spdk_json_find_array(root, "subsystems", NULL, &val);

	if (rc == -ENOENT && root->len == 0) {
		return 0;
	}
	if (rc != 0) {
		return refuse(source, root->start,
			      "a config must be an object with the list \"subsystems\"");
	}
	for (val = spdk_json_array_first(val); val != NULL && rc == 0; val = spdk_json_next(val)) {
		rc = read_subsystem(source, val, entries);
	}
	return rc;
}

/* SPDK's parser decides what a config is, and knows where each value stands. */
static int
source_parse(const struct source *source, struct tgt_entries *entries)
{
	const uint32_t flags = SPDK_JSON_PARSE_FLAG_ALLOW_COMMENTS;
	char *text =
		source->text + (tgt_starts_with(source->text, UTF8_BOM) ? strlen(UTF8_BOM) : 0);
	size_t size = source->text + source->size - text;
	struct spdk_json_val *values;
	ssize_t count;
	void *end;
	int rc;

	if (source_is_blank(source)) {
		return refuse(source, text, "the file is empty");
	}
	if (strlen(text) < size) {
		return refuse(source, text + strlen(text),
			      "it has a zero byte, as UTF-16 text does: save it as UTF-8");
	}
	count = spdk_json_parse(text, size, NULL, 0, &end, flags);
	if (count < 0) {
		return refuse_syntax(source, end, count);
	}
	if (*(char *)end != '\0' && *(char *)end != '/') {
		return refuse(source, end, "text follows the config's last bracket");
	}
	values = calloc(count, sizeof(*values));
	if (values == NULL) {
		return tgt_config_no_memory(source->err);
	}
	spdk_json_parse(text, size, values, count, &end, flags);
	rc = read_root(source, values, entries);
	free(values);
	return rc;
}

int
tgt_config_read(const char *path, struct tgt_entries *entries, struct pac_error *err)
{
	struct source source = { .path = path, .err = err };
	int rc = source_load(&source) ?: source_parse(&source, entries);

	free(source.text);
	return rc;
}

int
tgt_config_read_kept(const char *path, struct tgt_entries *entries, struct pac_error *err)
{
	struct source source = { .path = path, .err = err };
	char copy[PATH_MAX], first[sizeof(g_first_config)];
	int rc = source_load(&source);
	struct stat st;

	snprintf(copy, sizeof(copy), "%s" COPY_SUFFIX, path);
	/* A link to nowhere is an error: the real config may be on a disk that is not mounted. */
	if (rc != 0 && (rc != PAC_E_NO_DEVICE || lstat(path, &st) == 0)) {
		return rc;
	}
	if (!source_is_blank(&source)) {
		rc = source_parse(&source, entries);
	} else if (rc == 0 && access(copy, F_OK) == 0) {
		VBDEV_PAC_NOTICELOG("'%s' is empty, so the target loads its copy, '%s'", path,
				    copy);
		rc = tgt_config_read(copy, entries, err);
	} else {
		VBDEV_PAC_NOTICELOG("'%s' is absent or empty, so the target starts with no volume",
				    path);
		rc = source_parse(&(struct source){ path, strcpy(first, g_first_config),
						    strlen(g_first_config), err },
				  entries);
	}
	free(source.text);
	return rc;
}

/* Append a subsystem, and return its list of entries, or NULL without memory. */
static json_object *
subsystem_add(json_object *subsystems, const char *name)
{
	json_object *subsystem = json_object_new_object(), *config = json_object_new_array();

	if (subsystem == NULL || config == NULL ||
	    json_object_array_add(subsystems, subsystem) != 0) {
		json_object_put(subsystem);
		json_object_put(config);
		return NULL;
	}
	json_object_object_add(subsystem, "subsystem", json_object_new_string(name));
	return json_object_object_add(subsystem, "config", config) == 0 ? config : NULL;
}

json_object *
tgt_config_format(const struct tgt_entries *entries, bool (*filter)(const struct tgt_entry *entry))
{
	json_object *root = json_tokener_parse("{\"subsystems\": []}"), *config = NULL;
	const struct tgt_entry *entry;
	const char *subsystem = NULL;

	TAILQ_FOREACH(entry, entries, link) {
		if (root == NULL || entry->used_up || (filter != NULL && !filter(entry))) {
			continue;
		}
		if (subsystem == NULL || strcmp(subsystem, entry->subsystem) != 0) {
			subsystem = entry->subsystem;
			config = subsystem_add(json_object_object_get(root, "subsystems"),
					       subsystem);
		}
		if (config == NULL || json_object_array_add(config, json_object_get(entry->call))) {
			json_object_put(root);
			return NULL;
		}
	}
	return root;
}

/* Only the owner may read it, because SPDK's accel keys are in its config. */
static int
file_replace(const char *base, const char *suffix, const char *text, size_t size,
	     struct pac_error *err)
{
	char path[PATH_MAX], scratch[PATH_MAX];
	FILE *file;
	bool written;
	int fd;

	snprintf(path, sizeof(path), "%s%s", base, suffix);
	snprintf(scratch, sizeof(scratch), "%s.tmp", base);
	unlink(scratch);
	fd = open(scratch, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	file = fd >= 0 ? fdopen(fd, "w") : NULL;
	if (file == NULL) {
		return pac_error_from_errno(err, "create", scratch);
	}
	written = fwrite(text, 1, size, file) == size && fflush(file) == 0 && fsync(fd) == 0;
	if (fclose(file) != 0 || !written || rename(scratch, path) != 0 ||
	    !pac_path_sync_folder(path)) {
		pac_error_from_errno(err, "write", path);
		unlink(scratch);
		return err->code;
	}
	return 0;
}

static bool
source_holds(const struct source *source, const char *text)
{
	return source->text != NULL && text != NULL && strcmp(source->text, text) == 0;
}

static int
config_replace(const char *path, const char *text, struct pac_error *err)
{
	char copy_path[PATH_MAX];
	struct source file = { .path = path, .err = err }, copy = { .path = copy_path, .err = err };
	const struct source *last;
	int rc = 0;

	snprintf(copy_path, sizeof(copy_path), "%s" COPY_SUFFIX, path);
	source_load(&file);
	source_load(&copy);
	/* Either somebody has edited the file, or has removed it and so left only the copy. */
	last = file.text != NULL ? &file : &copy;
	if (!source_is_blank(last) && !source_holds(last, text) &&
	    !source_holds(&file, copy.text)) {
		rc = file_replace(path, ".old", last->text, last->size, err);
		if (rc == 0) {
			VBDEV_PAC_NOTICELOG("what '%s' held is now in '%s.old'", last->path, path);
		}
	}
	if (rc == 0 && !source_holds(&file, text)) {
		rc = file_replace(path, "", text, strlen(text), err);
	}
	if (rc == 0 && !source_holds(&copy, text)) {
		rc = file_replace(path, COPY_SUFFIX, text, strlen(text), err);
	}
	free(file.text);
	free(copy.text);
	return rc;
}

int
tgt_config_write(const char *path, const struct tgt_entries *entries, struct pac_error *err)
{
	const int style =
		JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED | JSON_C_TO_STRING_NOSLASHESCAPE;
	json_object *config = tgt_config_format(entries, NULL);
	const char *json = config != NULL ? json_object_to_json_string_ext(config, style) : NULL;
	char *text = json != NULL ? spdk_sprintf_alloc("%s\n", json) : NULL;
	int rc = text != NULL ? config_replace(path, text, err) : tgt_config_no_memory(err);

	free(text);
	json_object_put(config);
	return rc;
}
