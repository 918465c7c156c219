// The page's addresses: `#` is home, and `#ID/TAB/ITEM?KEY=VALUE&…` is a place in one compilation.
"use strict";

/** A place is `{id, tab, item, name}` and its tab's own keys. `name` is the sender's file name. */
function placeAddress({ id, tab, item, ...keys }) {
  const path = [id, ...[tab, tab && item].filter(Boolean)].map(encodeURIComponent).join("/");
  const query = String(new URLSearchParams(Object.entries(keys).filter(([, value]) => value)));
  return `#${path}${query && `?${query}`}`;
}

function compilationAddress(id, name) {
  return placeAddress({ id, name });
}

/** Within the compilation on view, it keeps the name. */
function addressOf(id, tab, item) {
  const here = currentPlace();
  return placeAddress({ id, tab, item, name: here.id === id && here.name });
}

function currentPlace() {
  const [path, ...query] = location.hash.slice(1).split("?");
  const [id, tab, item = ""] = path.split("/");
  return {
    name: "",
    ...Object.fromEntries(new URLSearchParams(query.join("?"))),
    id: encodeURIComponent(id),
    tab,
    // Unlike decodeURIComponent, this takes a mistyped escape without throwing.
    item: new URLSearchParams(`item=${item}`).get("item"),
  };
}
