create table rulescore.stored_datasets (
    dataset_id integer primary key,
    name {{ key }} not null,
    options text not null,  -- JSON: the options of load
    place text not null check (place in ('stored', 'live', 'spark')),
    has_customers boolean not null,
    has_times boolean not null,
    has_weights boolean not null,
    -- Whether a basket, or a customer, can have one item on several lines.
    basket_repeats boolean not null,
    customer_repeats boolean not null,
    -- Each load adds one run of lines, sorted by customer.
    loads integer not null,
    n_lines bigint not null,
    n_baskets bigint not null,
    n_customers bigint not null,
    n_items bigint not null,
    loaded_at timestamp not null
);

-- What an oversampled dataset was drawn from. It holds every basket with the target, and of the
-- others it keeps rest_kept out of rest_total.
create table rulescore.dataset_samples (
    dataset_id integer primary key,
    population {{ key }} not null,
    target {{ key }} not null,
    density float8 not null,
    rest_total bigint not null,
    rest_kept bigint not null
);

-- The files that a dataset has seen. Numbered baskets go on from the sum of n_rows.
create table rulescore.dataset_files (
    dataset_id integer not null,
    digest text not null,
    file text not null,
    n_rows bigint not null
);

-- The weights that baskets were loaded with, where collapsing has changed those of their lines.
create table rulescore.dataset_weights (
    dataset_id integer not null,
    basket_id bigint not null,
    weight bigint not null
);

create table rulescore.dataset_items (
    dataset_id integer not null,
    item_id integer not null,
    item {{ key }} not null
);

create table rulescore.dataset_labels (
    dataset_id integer not null,
    item_id integer not null,
    label {{ key }} not null,
    n_lines bigint not null
);

-- One row per item and group above it. Level 1 is the item's own group; path names a group from the top.
create table rulescore.dataset_groups (
    dataset_id integer not null,
    item {{ key }} not null,
    level integer not null,
    level_name text not null,
    path {{ key }} not null
);

create table rulescore.dataset_customers (
    dataset_id integer not null,
    customer_id integer not null,
    customer {{ key }} not null
);

-- Filled only where baskets have keys of their own, beside the customers'.
create table rulescore.dataset_baskets (
    dataset_id integer not null,
    basket_id integer not null,
    basket {{ key }} not null
);

-- One row per basket, customer, item and time.
create table rulescore.dataset_lines (
    dataset_id integer not null,
    customer_id integer,
    basket_id bigint not null,
    item_id integer not null,
    -- How many baskets this one stands for; 0 when an identical basket stands for it.
    weight bigint not null,
    bought_at timestamp,
    value decimal(18, 4)
);

-- Customers that no run may use, known only by a hash of their key.
create table rulescore.forgotten_customers (
    digest text primary key
);
{% if postgres %}
create index on rulescore.dataset_items (dataset_id, item_id);
create index on rulescore.dataset_labels (dataset_id);
create index on rulescore.dataset_groups (dataset_id);
create index on rulescore.dataset_customers (dataset_id, customer_id);
create index on rulescore.dataset_customers (dataset_id, customer);
create index on rulescore.dataset_weights (dataset_id);
create index on rulescore.dataset_baskets (dataset_id);
create index on rulescore.dataset_lines (dataset_id, customer_id);
{% endif %}
